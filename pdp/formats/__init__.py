"""What both gateway adapters know of providers' formats. Pure, and on the standard library alone."""
