"""A real federation on one machine: a SuperLink and SuperNodes under TLS, with node keys."""
