"""The declaration of texts and vectors. Their figures are part of each feature's drift."""

from firetower.checks.content.detectors import ContentDrift, ContentQuality
from firetower.checks.topic import Topic

TOPIC = Topic(detectors=(ContentQuality, ContentDrift))
