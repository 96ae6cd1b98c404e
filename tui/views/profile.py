"""The Profile view."""

from kprof.tui.views.view import View


class ProfileView(View):
    TITLE = "Profile"
