"""conda's records, from their verdicts to a solution without flaws. No solver is imported here."""
