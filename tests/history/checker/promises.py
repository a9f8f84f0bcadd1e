"""One function a promise. Each yields a sentence for every breach that it finds."""

from collections import Counter, defaultdict
from dataclasses import replace

from .commit_log import position_of, seconds_of
from .model import FIRST_LIMIT, Limits, Source, objections


class Run:
    def __init__(self, history):
        self.history = history
        self.makers = history.makers()
        self.source = Source(history)
        self.limits = Limits(history)
        self.replies = [(r, at, body) for r in history.requests for at, body in r.replies]
        self.effects = Counter(row["tag"] for _, row in self.source.effects() + self.limits.effects())

    def shows(self, reading, moment):
        possible = self.limits.possible([reading.card], reading.sent, reading.answered)
        shown = reading.context["sections"]
        return reading.card in moment.accounts and any(
            moment.sections(reading.card, limits[reading.card]) == shown for limits in possible
        )

    def stamped(self, reading):
        return self.source.at(_position(reading.context["stamp"]))


def _position(stamp):
    return position_of(stamp["sources"]["bank"]["position"])


def one_moment(run):
    for reading in run.history.readings:
        moments = [run.source.moments[run.stamped(reading)], *run.source.moments]
        if not any(run.shows(reading, moment) for moment in moments):
            yield f"No commit ever left the data as this shows it: {reading}"


def true_stamp(run):
    committed_at = {commit.time: commit.position for commit in reversed(run.history.source_log)}
    for reading in run.history.readings:
        stamp, n = reading.context["stamp"], run.stamped(reading)
        as_of = seconds_of(stamp["as_of"])
        if not run.shows(reading, run.source.moments[n]):
            yield f"The sections are not those of the stamp's position: {reading}"
        if run.source.last_finished_before(as_of) > n:
            yield f"A transaction that had finished before as_of is missing: {reading}"
        if committed_at.get(as_of, float("inf")) > _position(stamp):
            yield f"as_of is not the time of a commit that the context holds: {reading}"
        if reading.asked_for_now and run.source.last_finished_before(reading.sent) > n:
            yield f'A transaction that had finished before "now" is missing: {reading}'

    answered = sorted(run.history.readings, key=lambda reading: reading.answered, reverse=True)
    latest = (0, 0)
    for reading in sorted(run.history.readings, key=lambda reading: reading.sent):
        while answered and answered[-1].answered < reading.sent:
            stamp = answered.pop().context["stamp"]
            latest = (max(latest[0], seconds_of(stamp["as_of"])), max(latest[1], _position(stamp)))
        stamp = reading.context["stamp"]
        if seconds_of(stamp["as_of"]) < latest[0] or _position(stamp) < latest[1]:
            yield f"The stamp is older than one served before this was asked for: {reading}"


def no_unsafe_commit(run):
    yield from _unsafe_in_state(run)
    yield from _unsafe_at_source(run)


def _unsafe_in_state(run):
    """The ledger says where the check was. That is only a claim: the logs must bear it out."""
    rows = {row["params"]["tag"]: row for row in run.history.ledger.values() if row["outcome"] == "committed"}
    for number, write in run.limits.effects():
        request = run.makers[write["tag"]]
        if request.tag not in rows:
            continue  # A breach of the last promise.
        n = run.source.at(_position(rows[request.tag]["check_stamp"]))
        if n < run.source.last_finished_before(request.sent):
            yield f"The check lacked a commit that had finished before the action was sent: {request}"
            continue
        moment = run.source.moments[n]
        possible = run.limits.possible(
            moment.cards_beside(request.card),
            request.sent,
            run.limits.commits[number].time,
            before=number,
            locked_by=moment.accounts[request.card]["customer_id"],
        )
        found = [objections(request, moment, limits) for limits in possible]
        if all(found):
            yield f"Committed in spite of {found}: {request}"


def _unsafe_at_source(run):
    """Some snapshot must allow it that holds its own row as it was written, and its customer's pay-outs."""
    moments = run.source.moments
    paid = defaultdict(dict)  # Customer -> card -> the commit of its last pay-out.
    for number, write in run.source.effects():
        request = run.makers[write["tag"]]
        customer = moments[number].accounts[request.card]["customer_id"]
        required = paid[customer] | {request.card: number - 1}
        found = []
        for n in run.source.possible_between(request.sent, run.source.commits[number].time):
            if n < number:
                rows = {
                    card: moments[max(n, required.get(card, 0))].accounts[card]
                    for card in moments[n].accounts
                }
                found.append(
                    objections(request, replace(moments[n], accounts=rows), {request.card: FIRST_LIMIT})
                )
        if all(found):
            yield f"Committed at the source in spite of {found}: {request}"
        paid[customer][request.card] = number


def no_needless_refusal(run):
    for request, answered, body in run.replies:
        refusal = body["refusal"]
        if not refusal or refusal["kind"] == "unavailable":
            continue
        if refusal["code"] == "superseded" and _may_be_superseded(run, request, answered):
            continue
        reason = "changed" if refusal["code"] == "dependency_changed" else refusal["guard"]
        moments = [run.source.moments[n] for n in run.source.possible_between(request.sent, answered)]
        if not any(
            reason in objections(request, moment, limits)
            for moment in moments
            for limits in run.limits.possible(moment.cards_beside(request.card), request.sent, answered)
        ):
            yield f"At no moment of the call was there cause for {refusal}: {request}"


def _may_be_superseded(run, replay, answered):
    return replay.replay_of and any(
        other.action == replay.action and other.sent < answered and replay.replay_of.sent < other.acknowledged
        for other in run.makers.values()
        if run.effects[other.tag] and other is not replay
    )


def exactly_once(run):
    told = Counter()
    for request in run.history.requests:
        outcomes = {
            (body["outcome"], body["action_id"])
            for _, body in request.replies
            if body["outcome"] == "committed"
            or (body["refusal"] and body["refusal"]["kind"] != "unavailable")
        }
        if len(outcomes) > 1:
            yield f"One request has {len(outcomes)} outcomes: {request}"
        told[request.tag] += any(outcome == "committed" for outcome, _ in outcomes)
    for tag, request in run.makers.items():
        if run.effects[tag] != told[tag] or told[tag] > 1:
            yield f"{run.effects[tag]} effect(s), and {told[tag]} caller(s) were told of one: {request}"


def explained(run):
    ledger = run.history.ledger
    for request, _, body in run.replies:
        refusal = body["refusal"] or {}
        expected = {
            "agent": request.agent,
            "action": request.action,
            "params": {"amount": request.amount, "tag": request.tag},
            "receipt": request.seen["receipt"],
            "seen": request.seen["sections"],
        }
        if body["outcome"] != "pending":
            expected |= {
                "outcome": body["outcome"],
                "code": refusal.get("code"),
                "changes": refusal.get("changes"),
            }
        row = ledger.get(body["action_id"])
        if row is None or any((row[name] or None) != (value or None) for name, value in expected.items()):
            yield f"The ledger has {row} for {expected}"
        elif seconds_of(row["seen_as_of"]) != seconds_of(request.seen["stamp"]["as_of"]):
            yield f"The ledger misdates what the agent saw: {row}"
        for change in refusal.get("changes", ()):
            if change["before"] != request.seen["sections"][change["section"]][change["column"]]:
                yield f"The refusal misquotes what the agent saw: {change} in {request}"
    recorded = Counter(row["params"]["tag"] for row in ledger.values() if row["outcome"] == "committed")
    for tag in (recorded - run.effects) + (run.effects - recorded):
        yield f"{run.effects[tag]} effect(s) but {recorded[tag]} commit(s) in the ledger for {tag}"


PROMISES = (one_moment, true_stamp, no_unsafe_commit, no_needless_refusal, exactly_once, explained)


def breaches(history):
    """{promise: [sentences]} for each promise that was broken."""
    run = Run(history)
    return {promise.__name__: found for promise in PROMISES if (found := list(promise(run)))}
