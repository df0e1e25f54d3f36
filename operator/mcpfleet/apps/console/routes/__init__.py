"""The pages' requests. Each module has the routes of one part of the console."""

from mcpfleet.apps.console.routes import (
    account,
    approvals,
    catalogue,
    classes,
    paste,
    pins,
    services,
    session,
)

_MODULES = (session, services, paste, classes, catalogue, pins, approvals, account)
routes = [route for module in _MODULES for route in module.routes]
