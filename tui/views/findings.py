"""The Findings view."""

from kprof.tui.views.view import View


class FindingsView(View):
    TITLE = "Findings"
