"""The pages' requests. Each module has the routes of one part of the console."""

from mcpfleet.apps.console.routes import (
    account,
    activity,
    approvals,
    catalogue,
    classes,
    paste,
    pins,
    services,
    session,
)

_MODULES = (session, services, paste, classes, catalogue, pins, activity, approvals, account)
routes = [route for module in _MODULES for route in module.routes]
