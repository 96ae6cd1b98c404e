"""The Values view."""

from kprof.tui.views.view import View


class ValuesView(View):
    TITLE = "Values"
