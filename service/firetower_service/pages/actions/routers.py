"""The routers of the action pages."""

from firetower_service.pages.actions import (
    baselines,
    maintenance,
    promotion,
    rules,
    settings,
    tokens,
)

ACTION_ROUTERS = tuple(
    module.router for module in (settings, rules, maintenance, baselines, promotion, tokens)
)
