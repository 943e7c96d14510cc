"""This package starts a real federation: a SuperLink and SuperNodes under TLS, with node keys."""
