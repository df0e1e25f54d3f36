"""The REST views and their OpenAPI description."""
