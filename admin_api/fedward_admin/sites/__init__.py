"""The consortium's sites, as FLARE's server reports them."""
