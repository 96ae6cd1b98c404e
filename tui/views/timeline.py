"""The Timeline view."""

from kprof.tui.views.view import View


class TimelineView(View):
    TITLE = "Timeline"
