"""The HTTP API and the review desk: the ASGI app, its middleware, schemas and routes."""
