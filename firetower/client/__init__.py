"""The HTTP client and the background logger. Tables and trees load only when they are used."""

from firetower.client.client import Client
from firetower.client.model import Model
from firetower_client.logger import Logger, LoggerCounts

__all__ = ["Client", "Logger", "LoggerCounts", "Model"]
