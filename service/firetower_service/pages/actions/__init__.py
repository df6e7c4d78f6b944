"""Pages that change something. Each calls the function behind the API's route, with its scope."""
