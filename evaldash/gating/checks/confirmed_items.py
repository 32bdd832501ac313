"""The optional `confirmed_items` check: reruns confirm at most `max_confirmed_items` items as broken."""

from evaldash.gating.checks.base import CheckContext, CheckDefinition, CheckResult
from evaldash.model import formatting


def _evaluate_confirmed_items(context: CheckContext) -> CheckResult | None:
    limit, confirmation = context.policy.keys["max_confirmed_items"], context.confirmation
    if confirmation is None:
        return None
    confirmed_count = len(confirmation.confirmed_items)
    unresolved_count = len(confirmation.unresolved_items)
    message = (
        f"Reruns confirmed {formatting.format_count(confirmed_count, 'broken item')}; the limit is {limit}."
    )
    is_undecided = confirmed_count <= limit < confirmed_count + unresolved_count
    if is_undecided:
        message += (
            f" {formatting.format_count(unresolved_count, 'more item is', 'more items are')} unresolved."
        )
    return CheckResult(
        name="confirmed_items", passed=confirmed_count <= limit, undecided=is_undecided, message=message
    )


CONFIRMED_ITEMS = CheckDefinition(
    name="confirmed_items",
    get_title=lambda _: "Confirmed items",
    is_enabled=lambda context: "max_confirmed_items" in context.policy.keys,
    evaluate=_evaluate_confirmed_items,
    describe_failure=lambda *_: "more broken items than the limit",
    requires_baseline=True,
    is_acceptable=True,
    is_per_metric=False,
)
