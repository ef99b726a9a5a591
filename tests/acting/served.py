"""The example API as the end-to-end tests serve it: each answer says which worker gave it."""

import os

from flight_api import app


@app.middleware("http")
async def name_the_worker(request, call_next):
    response = await call_next(request)
    response.headers["worker"] = str(os.getpid())
    return response
