"""The one way out of a site.

The rest of the site answers a task with a draft, which holds cases and per-case results and cannot be encoded. The gate
applies the policy to it, suppresses or adds noise, charges the budget, and records the message that it makes.
"""
