"""The pages on which a hospital's data steward looks after its site. They run there, and only there."""
