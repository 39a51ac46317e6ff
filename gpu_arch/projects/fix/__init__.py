"""Makes the smallest edit to a project's files after which its installer picks working builds."""
