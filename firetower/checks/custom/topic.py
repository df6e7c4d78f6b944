"""The declaration of a team's own metrics. The option `rules` alerts on them."""

from firetower.checks.custom.figures import METRICS
from firetower.checks.topic import Topic

TOPIC = Topic(checks=(METRICS,))
