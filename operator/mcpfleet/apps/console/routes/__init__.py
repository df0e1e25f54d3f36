"""The pages' requests. Each module has the routes of one part of the console."""

from mcpfleet.apps.console.routes import catalogue, paste, pins, services, session

routes = [route for module in (session, services, paste, catalogue, pins) for route in module.routes]
