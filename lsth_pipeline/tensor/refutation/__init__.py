"""Strong refutation (Definitions 2.10 and 2.12), using the resolution step of Section 3."""
