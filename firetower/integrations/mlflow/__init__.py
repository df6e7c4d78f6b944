"""MLflow: loading models on the user's side, and following an alias on the service's."""

from firetower.integrations.mlflow.user_side import log_reference

__all__ = ["log_reference"]
