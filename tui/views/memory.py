"""The Memory view."""

from kprof.tui.views.view import View


class MemoryView(View):
    TITLE = "Memory"
