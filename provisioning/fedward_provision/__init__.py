"""From a consortium file to kits; servers and sites as processes; the POC and the doctor."""
