# Chosen on validation data.
shortlist: 25
