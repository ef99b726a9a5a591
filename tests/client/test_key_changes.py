"""A key change whose answer is lost, or that another overtakes, happens exactly once."""

from aacp_client import errors
from aacp_client.signer.transport import Transport
from aacp_protocol.v1.keys_pb2 import REVOCATION_REASON_COMPROMISED
from tests.client.support import decision


def around_the_first(monkeypatch, method, *, before=None, after=None):
    """Runs `before` and `after` around the first attempt at `method`. With `after`, its answer is lost."""
    attempt = Transport.attempt

    async def disturbed(transport, replica, stub, name, *arguments):
        if name != method:
            return await attempt(transport, replica, stub, name, *arguments)
        monkeypatch.setattr(Transport, "attempt", attempt)
        if before:
            await before()
        reply = await attempt(transport, replica, stub, name, *arguments)
        if after:
            await after()
            raise errors.unreachable("the answer was lost")
        return reply

    monkeypatch.setattr(Transport, "attempt", disturbed)


async def test_key_changes_survive_lost_answers_and_rivals(deploy, monkeypatch):
    async with deploy().async_client(timeout=60) as client:
        signed = []

        async def sign():
            signed.append(await client.sign(**decision()))

        async def unrevoked():
            keys = (await client.list_keys()).keys
            return [key.kid for key in keys if key.revocation_reason != REVOCATION_REASON_COMPROMISED]

        # The retry leaves the replacements, and the evidence that they have signed meanwhile, alone.
        old = await unrevoked()
        around_the_first(monkeypatch, "RevokeKey", after=sign)
        reply = await client.revoke_all_keys(reason="compromised")
        assert [key.kid for key in reply.keys] == old
        assert reply.active_kids["dev"] == signed[0].kid and signed[0].kid in await unrevoked()

        # A key that a rotation makes just before the revocation does not escape it.
        around_the_first(monkeypatch, "RevokeKey", before=lambda: client.rotate_key(now=True, force=True))
        assert len((await client.revoke_all_keys(reason="compromised")).keys) == 5

        successor = (await unrevoked())[1]
        around_the_first(monkeypatch, "RotateKey", after=sign)
        assert (await client.rotate_key(now=True, force=True)).active_kid == successor

        around_the_first(monkeypatch, "RollTrustKey", after=sign)
        await client.roll_trust_key()
        assert len((await client.list_trust_keys()).keys) == 2

        around_the_first(monkeypatch, "RollTrustKey", before=client.roll_trust_key)
        assert not (await client.roll_trust_key(compromised=True)).endorsement
