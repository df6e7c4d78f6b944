"""Where `firetower pull` reads from. All of it runs on the user's side."""
