"""Every use of FLARE's private modules and attributes. They are why fedward is pinned to one minor release of FLARE.

Each module has a test in tests/flare that fails when FLARE changes what it relies on.
"""
