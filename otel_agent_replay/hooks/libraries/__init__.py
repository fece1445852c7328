"""Hooks for agent frameworks and other libraries, a file for each.

They cover only what the hooks below a library cannot see, such as its approvals and hand-offs. A file is
imported when its library is: see `install.LIBRARY_HOOKS`.
"""
