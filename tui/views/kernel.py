"""The Kernel view."""

from kprof.tui.views.view import View


class KernelView(View):
    TITLE = "Kernel"
