"""This package starts, resumes and watches single runs, and withdraws sites from them."""
