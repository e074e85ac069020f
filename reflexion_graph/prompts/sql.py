"""What `SQL` says to the actor. None of it depends on the expected rows."""

TEMPLATES = {
    "sql_guidance": (
        "The database is {dialect}, with these tables:\n\n{schema}\n\n"
        "Answer with one SELECT query, in a ```sql block. Select only the columns that are asked "
        "for. The database is read-only."
    ),
    "sql_no_query": "The reply has no query. Give one SELECT query, in a ```sql block.",
    "sql_refused": "The query is not allowed: {cause}. Give one SELECT query that only reads.",
    "sql_error": "The query failed: {cause}",
    "sql_timeout": (
        "The query was stopped after {cause}. Look for a join without a condition, or a recursion "
        "without an end."
    ),
    "sql_too_many_rows": (
        "The query returns more than {cause} rows. Look for a join without a condition, or filter "
        "or aggregate the rows."
    ),
    "sql_too_large": "The query makes too much data: {cause}.",
    "sql_rows": "The query returns {count} row(s), with the columns: {columns}.",
    "sql_wrong": (
        "That is not the right result. Read the question again, and check the selected columns, "
        "the joins, filters and grouping, repeated rows, and any order that it asks for."
    ),
    "sql_column_home": "The column {column} is in: {tables}.",
    "sql_column_missing": "No table has a column {column}.",
    "sql_column_near": "Similar columns: {columns}.",
    "sql_table_columns": "{table} has the columns: {columns}.",
    "sql_table_missing": "There is no table {table}. The nearest are: {tables}.",
    "sql_quoted_text": '"{name}" is not a column, so it was read as text.',
    "sql_no_match": "No row has {condition}. The nearest stored values are: {values}.",
}
