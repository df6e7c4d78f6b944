"""Tables from the requests and responses that a model server recorded."""
