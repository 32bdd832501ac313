"""Systems: which system to ship, by score and cost."""

from evaldash.dashboard.components.tabs import show_tabs
from evaldash.dashboard.views.systems.detail_tabs import DETAIL_TABS
from evaldash.dashboard.views.systems.ranking_table import show_ranking
from evaldash.dashboard.views.systems.selection import pick_ranking

context = pick_ranking()
if context.ranking:
    show_ranking(context, context.ranking)
show_tabs(DETAIL_TABS, context)
