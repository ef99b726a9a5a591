"""`aacp-signer check`."""

from pathlib import Path

import click
import msgspec

from aacp_protocol.text import escape_json
from aacp_signer.cli.common import echo_json, json_option
from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.config import load_config


@click.command()
@config_option
@json_option
@operator_errors
def check(config_path: Path, as_json: bool) -> None:
    """Compare the token, the store, the anchor, the log and the published keys.

    It says how to mend each difference, and exits 0 only if there is no problem. It changes nothing, but
    for a trial key that it makes and destroys, and the service may be running meanwhile.
    """
    from aacp_signer.check.run import check_deployment

    findings = check_deployment(load_config(config_path))
    problems = sum(finding.severity == "problem" for finding in findings)
    if as_json:
        echo_json({"ok": not problems, "findings": msgspec.to_builtins(findings)})
    else:
        for finding in findings:
            click.echo(escape_json(f"{finding.severity} ({finding.area}): {finding.text}"))
            if finding.mend:
                click.echo(escape_json(f"    {finding.mend}"))
        click.echo(f"{problems} problem{'s' * (problems > 1)}." if problems else "All is well.")
    if problems:
        raise SystemExit(1)
