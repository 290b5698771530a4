"""The one blueprint to which every module here adds its routes. Its name is part of their public operation ids."""

from apiflask import APIBlueprint

api = APIBlueprint("api", __name__, url_prefix="/api/v1")
