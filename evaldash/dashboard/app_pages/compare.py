"""Compare: why a gate is red, and whether the change under review caused it."""

from evaldash.dashboard.components import pickers
from evaldash.dashboard.components.banner import show_verdict
from evaldash.dashboard.views.compare import layout, selection

with pickers.create_toolbar():
    review = selection.pick_review()
    context = selection.pick_metric_and_buckets(review)
show_verdict(review)
if context:
    layout.show_comparison(context)
else:
    layout.show_candidate_only(review)
