import asyncio
import json

import pytest
import yaml
from fastapi import APIRouter, FastAPI, Query, Request

from aacp_client.guard import DeclarationError
from aacp_client.guard.document import open_document
from aacp_client.guard.fastapi import confirmed, protect
from aacp_client.guard.operations import read_operations
from aacp_client.guard.problems import ProblemError
from aacp_client.guard.routing import Router
from tests.acting.api import OPENAPI, Api, client, user
from tests.acting.support import BOOKING, asked


async def test_a_document_gives_the_same_descriptor_however_it_is_saved(issuer, tmp_path):
    text = OPENAPI.read_text()
    document = yaml.safe_load(text.replace(" no:", " 'no':"))
    (tmp_path / "saved.yml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "saved.json").write_text(
        json.dumps(document, indent="\t"), encoding="utf-8-sig", newline="\r\n"
    )
    split = {"paths": {"/bookings": {"$ref": "saved.json#/paths/~1bookings"}}}
    (tmp_path / "split.yaml").write_text(yaml.safe_dump(split))
    digests = set()
    for source in (str(OPENAPI), document, *tmp_path.iterdir()):
        response = await Api(issuer.verifier(), source).http.post("/bookings?tag=1&tag=2", json=BOOKING)
        digests.add(asked(response)[1].digest)
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "protect nothing"),
        ("paths: {/a: {post: {}}}", "protect nothing"),
        ("paths: [", "cannot read"),
        ("paths: {/a: {post: {x-aacp: {type: t}}}, /a: {get: {}}}", "twice"),
        ("paths: {/a: {x-aacp: {type: t}, post: {}}}", "inside an operation"),
        ("paths: {/a: {post: {X_AACP: {type: t}}}}", "must be spelt"),
        ("paths: {/a: {POST: {x-aacp: {type: t}}}}", "POST under /a"),
        ("paths: {a: {post: {x-aacp: {type: t}}}}", "slash"),
        ("paths: {/a: {post: {x-aacp: }}}", "POST /a"),
        ("paths: {/a: {post: {x-aacp: {type: t, confirm_parameters: {}}}}}", "confirm_parameters"),
        ("paths: {/a: {post: {x-aacp: {type: t, reversible: 'false'}}}}", "reversible"),
        ("paths: {/a: {post: {x-aacp: {type: t}, requestBody: {content: {text/csv: {}}}}}}", "JSON"),
        ("paths: {/a: {$ref: '#/missing'}}", "points at nothing"),
        ("paths: {/a: {$ref: '#/paths/~1a'}}", "circle"),
        ("paths: {/a: {$ref: 'missing.yaml'}}", "cannot read"),
        ("paths: {/a: {$ref: 'https://air.example/a.yaml'}}", "bundle"),
    ],
)
def test_a_document_that_could_leave_an_operation_open_is_refused(issuer, tmp_path, text, cause):
    (path := tmp_path / "openapi.yaml").write_text(text)
    with pytest.raises(DeclarationError, match=cause):
        Api(issuer.verifier(), path)


def test_yaml_that_libyaml_refuses_is_still_read(tmp_path):
    (path := tmp_path / "openapi.yaml").write_text('a: |\n  \tb\nc: "\\ud83d"\nno: 1\n')
    assert open_document(path).raw == {"a": "\tb\n", "c": "\ud83d", "no": 1}


@pytest.mark.parametrize(
    ("template", "path", "resembles"),
    [
        ("/a/{x}/b", "/mount/a/1/2/b", True),
        ("/a/{x}/b", "/a/1/b.json", True),
        ("/a/{x}/b", "/a/1/bc", False),
        ("/a/{x}/b", "/a/b", False),
        ("/a/{x}/b", "/b/a/1", False),
        ("/a/{x}", "/a/1/2", True),
        ("/a*", "/ab", False),
        ("/", "/a/", False),
        ("/", "//", True),
    ],
)
def test_a_path_is_refused_only_if_it_resembles_a_guarded_one(template, path, resembles):
    document = {"paths": {template: {"post": {"x-aacp": {"type": "t"}}}}}
    router = Router(read_operations(open_document(document)))
    if resembles:
        with pytest.raises(ProblemError, match="could be taken for"):
            router.find("POST", path)
    else:
        assert router.find("POST", path) is None


def handler(request: Request, tag: list[str] = Query([])):  # noqa: B008
    return request.state.aacp.evidence.subject


@pytest.mark.parametrize(
    "target", ["/plain?tag=a&tag=b", "/hidden", "/extra", "/files/a/b", "/routed/x", "/mounted/x", "/own/x"]
)
async def test_fastapi_routes_are_guarded_wherever_they_are(issuer, target):
    app, router, mounted, own = FastAPI(), APIRouter(), FastAPI(), FastAPI()
    protect(app, verifier=issuer.verifier(), subject=lambda request: request.state.user)
    protect(own, verifier=issuer.verifier(), subject=user)
    app.post("/plain", **confirmed("plain"))(handler)
    app.post("/hidden", include_in_schema=False, **confirmed("hidden"))(handler)
    app.post("/extra", openapi_extra={"x-aacp": {"type": "extra"}})(handler)
    app.post("/files/{name:path}", **confirmed("file", parameters={"name": "File"}))(handler)
    for part in (app, router, mounted, own):
        part.post("/x", **confirmed("x", effect="financial"))(handler)
    app.include_router(router, prefix="/routed")
    app.mount("/mounted", mounted)
    app.mount("/own", own)

    @app.middleware("http")
    async def log_in(request, call_next):
        request.state.user = user(request)
        return await call_next(request)

    first = await client(app).post(target)
    assert asked(first)[1].value["locations"] == ["https://air.example" + target.partition("?")[0]]
    assert (await client(app).post(target, headers=issuer.answer(first))).json() == "alice"
    assert app.openapi()["paths"]["/plain"]["post"]["x-aacp"]["type"] == "plain"


async def test_a_marked_route_does_not_run_without_the_guard():
    app = FastAPI()
    app.post("/pay", **confirmed("payment"))(lambda: pytest.fail("it ran"))
    with pytest.raises(DeclarationError, match="protect"):
        await client(app).post("/pay")


async def test_a_bad_declaration_stops_a_fastapi_application_at_start_up(issuer):
    app = FastAPI()
    protect(app, verifier=issuer.verifier(), subject=user)
    app.post("/pay", openapi_extra={"x-aacp": {"kind": "payment"}})(handler)
    events = asyncio.Queue()
    events.put_nowait({"type": "lifespan.startup"})
    with pytest.raises(DeclarationError, match="kind"):
        await app({"type": "lifespan"}, events.get, events.put)
    assert events.get_nowait()["type"] == "lifespan.startup.failed"
