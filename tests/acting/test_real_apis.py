"""APIs and documents in the shapes that teams give them."""

from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, Request
from fastapi.security import APIKeyQuery
from pydantic import BaseModel, Field

from aacp_client.agent import ConfirmingClient, Dialog
from aacp_client.guard import DeclarationError
from aacp_client.guard.fastapi import confirmed, protect
from aacp_protocol.rendering import render
from tests.acting.api import Api, client, user
from tests.acting.support import asked


class Card(BaseModel):
    number: str


class Transfer(BaseModel):
    to_account: str = Field(alias="toAccount")
    amount: float
    card: Card
    memo: str | None = None


TRANSFER = {"toAccount": "DE02", "amount": 19.99, "card": {"number": "4111"}}
URL = "/v1/accounts/7/transfers"


def bank(issuer, parameters, **options):
    app, router = FastAPI(), APIRouter(prefix="/accounts/{account}")
    protect(app, verifier=issuer.verifier(), subject=user)

    @router.post("/transfers", **confirmed("transfer", parameters=parameters, **options))
    def transfer(account: int, body: Transfer, request: Request, x_ledger: Annotated[str, Header()] = "main"):
        request.state.paid = body.amount
        return [account, body.amount, x_ledger]

    app.include_router(router, prefix="/v1")
    return app


@pytest.fixture
def from_yaml(issuer, tmp_path):
    def load(text):
        (path := tmp_path / "openapi.yaml").write_text(text)
        return Api(issuer.verifier(), path)

    return load


def rows(response):
    return {row.label: row for row in render(asked(response)[1]).parameters}


@pytest.mark.parametrize("name", ["X-Ledger", "x_ledger", "header:X-Ledger"])
async def test_a_declared_header_is_shown_and_bound_under_its_plain_name(issuer, name):
    http = client(bank(issuer, {name: "Ledger"}))
    first = await http.post(URL, json=TRANSFER, headers={"x-ledger": "savings"})
    assert rows(first)["Ledger"].value == '"savings"'
    changed = await http.post(URL, json=TRANSFER, headers=issuer.answer(first) | {"x-ledger": "pension"})
    assert changed.json()["outcome"] == "mismatched"
    same = await http.post(URL, json=TRANSFER, headers=issuer.answer(first) | {"x-ledger": "savings"})
    assert same.json() == [7, 19.99, "savings"]


@pytest.mark.parametrize("name", ["to_account", "card.number", "amuont", "path:acount"])
async def test_a_label_for_a_value_that_the_operation_does_not_take_is_refused(issuer, name):
    with pytest.raises(DeclarationError, match=f"{name}.*account, amount, card, memo, toAccount"):
        await client(bank(issuer, {name: "Label"})).post(URL, json=TRANSFER)


@pytest.mark.parametrize(
    ("schema", "name", "accepted"),
    [
        ("{allOf: [{properties: {b: {}}}, {oneOf: [{properties: {a: {}}}]}]}", "a", True),
        ("{properties: {b: {}}, additionalProperties: {}}", "a", True),
        ("{properties: {b: {}}, discriminator: {propertyName: b}}", "a", True),
        ("{allOf: [{properties: {b: {}}}, {$ref: 'https://air.example/a.yaml'}]}", "a", True),
        ("{type: object}", "a", True),
        ("{properties: {b: {}}}", "body:a", True),
        ("{properties: {b: {}}}", "a", False),
        ("{type: array, items: {properties: {a: {}}}}", "body:", True),
        ("{type: array, items: {properties: {a: {}}}}", "a", False),
    ],
)
async def test_names_are_checked_only_against_a_schema_that_lists_its_fields(
    from_yaml, schema, name, accepted
):
    text = f"""
paths:
  /pay:
    post:
      requestBody: {{content: {{application/json: {{schema: {schema}}}}}}}
      x-aacp: {{type: t, confirm-parameters: {{"{name}": {{label: A}}}}}}
"""
    if accepted:
        assert (
            rows(await from_yaml(text).http.post("/pay", json=[1] if name == "body:" else {"a": [1]}))[
                "A"
            ].value
            == "[1]"
        )
    else:
        with pytest.raises(DeclarationError, match="does not take"):
            from_yaml(text)


async def test_a_sensitive_name_is_sensitive_wherever_the_call_repeats_it(issuer):
    http = client(bank(issuer, {"account": {"label": "Account", "sensitive": True}}))
    response = await http.post(f"{URL}?account=7", json=TRANSFER | {"account": 7})
    sensitive = {label for label, row in rows(response).items() if row.sensitive}
    assert sensitive == {"Account", "Other field: account", "In the query: account"}


async def test_an_api_key_in_the_query_is_bound_but_kept_from_the_confirmation_service(issuer):
    http = client(bank(issuer, {}, dependencies=[Depends(APIKeyQuery(name="key"))]))
    first = await http.post(f"{URL}?key=sk_live_1", json=TRANSFER)
    assert "sk_live_1" not in first.text and "In the query: key" not in rows(first)
    other = await http.post(f"{URL}?key=sk_live_2", json=TRANSFER, headers=issuer.answer(first))
    assert other.json()["outcome"] == "mismatched"
    assert (await http.post(f"{URL}?key=sk_live_1", json=TRANSFER, headers=issuer.answer(first))).is_success


async def test_only_the_operations_own_api_key_is_hidden(from_yaml):
    api = from_yaml("""
security: [{Key: []}]
components: {securitySchemes: {Key: {type: apiKey, in: query, name: key}}}
paths:
  /pay: {post: {x-aacp: {type: t}}}
  /objects: {post: {security: [], x-aacp: {type: t}}}
""")
    assert set(rows(await api.http.post("/pay?key=a"))) == set()
    assert set(rows(await api.http.post("/objects?key=a"))) == {"In the query: key"}


async def test_outer_middleware_sees_what_the_route_and_the_guard_left_in_the_scope(issuer):
    app, logged = bank(issuer, {}), []

    @app.middleware("http")
    async def log(request, call_next):
        request.state.paid = None
        response = await call_next(request)
        if response.status_code == 200:
            logged.append((request.path_params, request.state.paid, request.state.aacp.evidence.subject))
        return response

    first = await client(app).post(URL, json=TRANSFER)
    await client(app).post(URL, json=TRANSFER, headers=issuer.answer(first))
    assert logged == [({"account": "7"}, 19.99, "alice")]


@pytest.mark.parametrize("target", ["/v1/orders?a=%C3%A9", "/v1/orders/7/pay/?a=%C3%A9"])
async def test_a_trailing_slash_is_redirected_as_the_framework_would(issuer, target):
    app, router = FastAPI(), APIRouter(prefix="/v1/orders")
    protect(app, verifier=issuer.verifier(), subject=user)
    for path in ("/", "/{number}/pay"):
        router.post(path, **confirmed("order"))(lambda a: a)
    app.include_router(router)

    async def accept(request, descriptor):
        return issuer.sign(request, descriptor)

    http = client(app)
    http.follow_redirects = True
    assert (await ConfirmingClient(http, Dialog(accept)).request("POST", target)).json() == "é"


async def test_the_user_is_asked_about_the_route_that_fastapi_will_run(issuer):
    app = FastAPI()
    protect(app, verifier=issuer.verifier(), subject=user)
    app.post("/orders/{number:int}", **confirmed("by_number"))(lambda: "ran")
    app.post("/orders/{name}", **confirmed("by_name"))(lambda: "ran")
    app.post("/tips/{amount:float}", **confirmed("tip"))(lambda: "ran")
    app.post("/tips/{name}")(lambda: "open")
    app.post("/users/{name}", openapi_extra={"x-aacp": {"type": "user"}})(lambda: "ran")
    app.post("/users/me")(lambda: "shadowed")
    app.post("/files/{name:path}", openapi_extra={"x-aacp": {"type": "file"}})(lambda: "ran")
    app.post("/files/{name:path}/stat")(lambda: "shadowed")
    assert asked(await client(app).post("/files/a/stat"))[1].type == "file"
    targets = {"/orders/7": "by_number", "/orders/a": "by_name", "/tips/1.5": "tip", "/users/me": "user"}
    assert {target: asked(await client(app).post(target))[1].type for target in targets} == targets
    assert (await client(app).post("/tips/draft")).json() == "open"


async def test_anchors_and_scalars_that_only_yaml_1_1_finds_special(from_yaml):
    api = from_yaml("""
x-shared:
  money: &money {type: payment, effect: financial}
  amount: &amount {label: Amount}
paths:
  /pay:
    post:
      parameters:
        - {name: op, in: query, schema: {enum: [=, <<, <]}}
        - {name: day, in: query, example: 0000-00-00}
      x-aacp:
        <<: *money
        type: refund
        confirm-parameters: {amount: *amount, day: {label: 2030-01-01}}
""")
    response = await api.http.post("/pay", json={"amount": 5})
    assert (asked(response)[1].type, asked(response)[1].effect) == ("refund", "financial")
    assert set(rows(response)) == {"Amount", "2030-01-01"}
