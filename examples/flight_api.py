"""A flight API on which booking and cancelling need the traveller's confirmation.

    AACP_SIGNER_PROFILE=D/profile.toml uvicorn --app-dir examples flight_api:app

It keeps its bookings and the guard's state in FLIGHT_API_DIR, by default beside the profile.
Logins are pretended: the bearer token is the user's name. A real API checks its tokens in `current_user`.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from aacp_client.guard.fastapi import confirmed, protect
from aacp_client.verifier import Policy, Rule, SqliteState, Verifier

PROFILE = Path(os.environ["AACP_SIGNER_PROFILE"])
DATA = Path(os.environ.get("FLIGHT_API_DIR", PROFILE.parent / "flight-api"))


def current_user(request: Request) -> str:
    scheme, _, name = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not name:
        raise HTTPException(401, "send `Authorization: Bearer NAME`", {"WWW-Authenticate": "Bearer"})
    return name


app = FastAPI(title="Flights")
verifier = Verifier.from_profile(
    PROFILE,
    audience="https://air.example",
    policy=Policy({"financial": Rule(min_loa=2)}),
    state=SqliteState(DATA / "guard.db"),
)
protect(app, verifier=verifier, subject=current_user)


class Price(BaseModel):
    amount: str
    currency: str


class Booking(BaseModel):
    flight: str
    passenger: str
    price: Price
    card: str
    seat: str = "any"


@app.post(
    "/bookings",
    status_code=201,
    **confirmed(
        "flight_booking",
        effect="financial",
        parameters={
            "flight": "Flight",
            "passenger": "Passenger",
            "price": {"label": "Total price", "format": "currency"},
            "card": {"label": "Card", "sensitive": True},
            "seat": {"confirm": False},
        },
    ),
)
def book(booking: Booking, request: Request) -> dict:
    row = (current_user(request), booking.flight, booking.passenger, request.state.aacp.digest)
    return query(
        "INSERT INTO bookings (user, flight, passenger, evidence) VALUES (?, ?, ?, ?) RETURNING *", row
    )[0]


@app.delete("/bookings/{number}", **confirmed("flight_cancellation", parameters={"number": "Booking"}))
def cancel(number: int, request: Request) -> dict:
    rows = query(
        "DELETE FROM bookings WHERE number = ? AND user = ? RETURNING *", (number, current_user(request))
    )
    if not rows:
        raise HTTPException(404, "you have no such booking")
    return rows[0]


@app.get("/bookings")
def bookings(request: Request) -> list[dict]:
    return query("SELECT * FROM bookings WHERE user = ?", (current_user(request),))


def query(statement: str, values: tuple = ()) -> list[dict]:
    with closing(sqlite3.connect(DATA / "bookings.db")) as db, db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(statement, values)]


query(
    "CREATE TABLE IF NOT EXISTS bookings"
    " (number INTEGER PRIMARY KEY AUTOINCREMENT, user, flight, passenger, evidence)"
)
