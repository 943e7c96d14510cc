# Shares are small here, and every round brings new sums.
features: 1024
