"""Tables in folders, buckets and streams. Only the user's side comes here, never the service."""
