"""Tables in folders and buckets. Only the user's side comes here: the service reads bytes."""
