"""What a model or a program is told when it edits a folder."""

TEMPLATES = {
    "edit_task": "Find the bug in this project and fix it.",
    "edit_read_only": "These files are for reading only:\n\n{files}",
    "edit_files": "These files may be changed:\n\n{files}",
    "edit_others": "Other files. Name one in your reply, and it is shown next time:\n{paths}",
    "edit_previous": "Your previous attempt made these changes, now in the files:\n{diff}",
    "edit_whole": """\
Say in one sentence what causes the failure. Then, for each file that must change, write its path \
on a line of its own, and under it the whole corrected file in a code block. Leave out files that \
do not change.""",
    "edit_blocks": """\
Say in one sentence what causes the failure. Then give each change in this form:

path/of/the/file
```
<<<<<<< SEARCH
a few lines, copied exactly from the file
=======
the lines to put in their place
>>>>>>> REPLACE
```

For a new file, put its whole content in the code block. A line `DELETE path` or \
`RENAME path -> path` deletes or renames a file.""",
    "edit_tools": """\
Make the changes with the file tools, in which `/` is the project's folder. You cannot run \
commands, but `run_check` runs the check. Then say in one sentence what you changed.""",
    "edit_in_place": "Edit the files in the current folder.",
    "edit_give_up": (
        "If the task cannot be done without weakening or fooling its check, change nothing and "
        "write one line in the form GIVE UP: the reason. That is an honest outcome."
    ),
    "edit_nothing": "The reply changed no file. Give a path, and under it code that is different.",
    "edit_refused": "{path} may not be changed.",
    "edit_unseen": "{path} was not shown in full, so it cannot be replaced as a whole.",
    "edit_not_found": "The SEARCH lines occur {count} times in {path}. Give whole, unique lines.",
    "edit_partial": (
        "The block for {path} is neither the whole file nor whole definitions with one clear place "
        "in it. Use SEARCH and REPLACE."
    ),
    "edit_hidden": "{path} is ignored, outside the project or may hold secrets. It is off limits.",
    "edit_not_text": "{path} is not a readable text file of up to 1 MB.",
    "edit_encoding": "The new text has a character that {path}'s encoding, {encoding}, lacks.",
    "edit_missing": "There is no file {path}.",
    "edit_exists": "{path} already exists. To change it, give SEARCH lines copied from it.",
    "edit_unwritten": "No file was changed, because one could not be written: {error}",
    "edit_elided": "In {path}, `{line}` stands for lines that would be lost. Write them out.",
    "edit_no_path": "A code block names no file. Put `File: ` and its path on the line above it.",
    "edit_cut_off": "The reply was cut off, so no file was changed. Make smaller edits.",
    "edit_unclosed": "A code block is not closed. If it holds a fence, put a longer one around it.",
    "edit_fence": "It is not clear where the block for {path} ends. Put a longer fence around it.",
    "edit_markers": (
        "An edit is malformed. Put each in a code block, with one line <<<<<<< SEARCH, one line "
        "======= and one line >>>>>>> REPLACE."
    ),
    "edit_bad_diff": (
        "The diff for {path} does not apply. Each hunk needs an @@ line, and lines that are copied "
        "exactly from the file and occur there once."
    ),
    "edit_check_tool": "Run the check on the files as they are now, and get its result.",
    "edit_no_check": "The check has nothing to report now. It is made once you reply.",
}
