"""What a group shows of its members' lists: the names, the entries, the merge and the search."""
