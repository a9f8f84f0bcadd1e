"""Each protection, how to take it out of a running service, and the promise that must then break."""

import contextlib
from dataclasses import dataclass

from tests.support.locks import RANDOM_KEYS
from tests.support.postgres import run, value


@dataclass(frozen=True)
class Removal:
    breaks: str
    mix: str
    function: str = ""  # In the store. With neither this nor `at_source`, see patched_service.py.
    edits: tuple = ()  # (old text, new text)
    at_source: tuple = ()  # (do, undo)


_LOCK = "PERFORM onemoment.lock_subjects(_subjects);"
_CHECKED = "_refusal := _check -> 'refusal';"
_FORGET_MARKERS = """
CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN NEW.id := gen_random_uuid(); RETURN NEW; END';
CREATE TRIGGER forget BEFORE INSERT ON onemoment.applied_actions FOR EACH ROW EXECUTE FUNCTION forget()
"""

REMOVALS = {
    "one snapshot": Removal("one_moment", "pay-outs", "onemoment_project.read", ((" STABLE", " VOLATILE"),)),
    "as_of from the source": Removal(
        "true_stamp", "limits", "onemoment.stamp", (("least(_as_of, _at)", "clock_timestamp()"),)
    ),
    "stamp inside the snapshot": Removal(
        "true_stamp",
        "pay-outs",
        "onemoment.stamp",
        ((" STABLE", " VOLATILE"), ("\nBEGIN\n", "\nBEGIN PERFORM state.dawdle();\n")),
    ),
    "barrier": Removal("no_unsafe_commit", "limits"),
    "subject lock": Removal("no_unsafe_commit", "limits", "onemoment.attempt", ((_LOCK, ""),)),
    "lock before check": Removal(
        "no_unsafe_commit", "limits", "onemoment.attempt", ((_LOCK, ""), (_CHECKED, _LOCK + _CHECKED))
    ),
    "dependencies": Removal(
        "no_unsafe_commit", "everything", "onemoment.changes", (("IF _before = _after THEN", "IF true THEN"),)
    ),
    "guards": Removal("no_unsafe_commit", "everything", "onemoment.verdict", (("<> 'true'", "= '0'"),)),
    "check at the source": Removal("no_unsafe_commit", "pay-outs"),
    "wait for a write to be mirrored": Removal(
        "no_unsafe_commit", "pay-outs", "onemoment.attempt", (("subjects && _subjects", "false"),)
    ),
    "narrow dependencies": Removal(
        "no_needless_refusal",
        "limits",
        "onemoment.part_changes",
        (("jsonb_array_elements_text(_rule -> 'columns')", "jsonb_object_keys(_old)"),),
    ),
    "idempotency key": Removal("exactly_once", "pay-outs", "onemoment.act", (RANDOM_KEYS,)),
    "one replay of a refusal": Removal(
        "exactly_once",
        "pay-outs",
        "onemoment.is_superseded",
        (("RETURN EXISTS", "RETURN false; RETURN EXISTS"),),
    ),
    "marker": Removal(
        "exactly_once", "pay-outs", at_source=(_FORGET_MARKERS, "DROP FUNCTION forget CASCADE")
    ),
    "refusals in the ledger": Removal(
        "explained",
        "limits",
        "onemoment.record",
        (("VALUES (_attempt.*)", "SELECT (_attempt).* WHERE _refusal IS NULL"),),
    ),
}


@contextlib.contextmanager
def removed(name, cluster, switches):
    removal = REMOVALS[name]
    with contextlib.ExitStack() as stack:
        if removal.function:
            text = original = value(
                cluster.store_url, "SELECT pg_get_functiondef(%s::regproc)", [removal.function]
            )
            for old, new in removal.edits:
                assert old in text, f"{removal.function} no longer holds {old!r}: update this removal."
                text = text.replace(old, new, 1)
            run(cluster.store_url, text)
            stack.callback(run, cluster.store_url, original)
        elif removal.at_source:
            run(cluster.source_url, removal.at_source[0])
            stack.callback(run, cluster.source_url, removal.at_source[1])
        else:
            (switches / name).touch()
            stack.callback((switches / name).unlink)
        yield
