# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_vastfs_global_optspecs
    string join \n h/help V/version
end

function __fish_vastfs_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_vastfs_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_vastfs_using_subcommand
    set -l cmd (__fish_vastfs_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c vastfs -n "__fish_vastfs_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_needs_command" -s V -l version -d 'Print version'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "mount" -d 'Mount a volume'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "serve" -d 'Serve a volume over S3 and public HTTP'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "scan" -d 'Print the names in a directory, super-large or not'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "export" -d 'Write a subtree as a tar stream'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "import" -d 'Read a tar stream or a local tree into the volume'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "convert" -d 'Make a directory super-large, or listable'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "rm" -d 'Delete a subtree'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "usage" -d 'Show the bytes and entries in a folder'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "quota" -d 'Show or set a folder\'s quota'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "snapshot" -d 'Create, list and delete snapshots'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "history" -d 'List the versions of a path'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "restore" -d 'Bring back a file or a folder from the past'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "purge" -d 'Erase a path from the present, from history and from every snapshot'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "compact" -d 'Merge packs, and give back the space of deleted files'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "fsck" -d 'Check a volume, and mend it'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "status" -d 'Show the layout, the live processes and the space of a volume'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "manuals" -d 'Write the man pages and shell completions'
complete -c vastfs -n "__fish_vastfs_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -l super-large -d 'Make this directory of the volume super-large, beside those that already are' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -l root -d 'The directory of the volume to show at the mount point [default: /]' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -l at -d 'Show the volume as it was, read-only' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -s o -d 'Any of ro, allow_other, nosuid, nodev, noexec, sync, root=PATH and super-large=PATH, with commas between them' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -s f -l foreground -d 'Stay until unmounted, and log to standard error instead of syslog'
complete -c vastfs -n "__fish_vastfs_using_subcommand mount" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand serve" -l listen -d 'The address and port to serve plain HTTP on; port 0 picks a free one' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand serve" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -l at -d 'Scan the directory as it was' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -l share -d 'Print only the Ith of N parts, from 1/N to N/N, which together hold every name once' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -l resume -d 'Keep the position in FILE, and go on from there if it exists. It is removed at the end' -r -F
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -s 0 -l null -d 'End each name with a NUL byte instead of a newline'
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand scan" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand export" -l at -d 'Export the subtree as it was at a time or in a snapshot' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand export" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand import" -l dry-run -d 'Read everything and list what would be replaced, but change nothing'
complete -c vastfs -n "__fish_vastfs_using_subcommand import" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand import" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand convert" -l to -d 'What to make of it' -r -f -a "super-large\t''
listable\t''"
complete -c vastfs -n "__fish_vastfs_using_subcommand convert" -l dry-run -d 'Count the names that would move, and change nothing'
complete -c vastfs -n "__fish_vastfs_using_subcommand convert" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand convert" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand rm" -l dry-run -d 'Count the entries that would be deleted, and change nothing'
complete -c vastfs -n "__fish_vastfs_using_subcommand rm" -l everything -d 'Allow PATH to be /'
complete -c vastfs -n "__fish_vastfs_using_subcommand rm" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand rm" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand usage" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand usage" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -l bytes -d 'The most bytes, such as 500M or 10G (powers of 1024; 10GB is in powers of 1000). `none` clears the limit, so that the default applies, and `unlimited` lifts the default too' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -l entries -d 'The most names, such as 5000 or 2M (powers of 1000), or `none` or `unlimited`' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -l clear -d 'Clear both limits'
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -l dry-run -d 'Show the quota as it would be, and change nothing'
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand quota" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and not __fish_seen_subcommand_from create list delete help" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and not __fish_seen_subcommand_from create list delete help" -f -a "create" -d 'Keep the volume as it is now, under a name'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and not __fish_seen_subcommand_from create list delete help" -f -a "list" -d 'Print the time and the name of each snapshot, oldest first'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and not __fish_seen_subcommand_from create list delete help" -f -a "delete" -d 'Delete a snapshot'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and not __fish_seen_subcommand_from create list delete help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from create" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from create" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from list" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from list" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from delete" -l dry-run -d 'Only say what would be deleted'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from delete" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from delete" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from help" -f -a "create" -d 'Keep the volume as it is now, under a name'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from help" -f -a "list" -d 'Print the time and the name of each snapshot, oldest first'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from help" -f -a "delete" -d 'Delete a snapshot'
complete -c vastfs -n "__fish_vastfs_using_subcommand snapshot; and __fish_seen_subcommand_from help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c vastfs -n "__fish_vastfs_using_subcommand history" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand history" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -l at -d 'A snapshot, or a time such as 2027-01-05T14:05:00Z, "2027-01-05 14:05" or "2h ago"' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -l to -d 'Restore to this path instead, and leave alone whatever else is in it' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -l force -d 'Replace and remove files even though no retention window keeps them'
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -l dry-run -d 'Only count what would change'
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand restore" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand purge" -l at -d 'Erase only the content that the file had at this time or in this snapshot' -r
complete -c vastfs -n "__fish_vastfs_using_subcommand purge" -l dry-run -d 'Only count what would be erased'
complete -c vastfs -n "__fish_vastfs_using_subcommand purge" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand purge" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand compact" -l full -d 'Reorder all content, so that every file meets those most like it, and drop all garbage'
complete -c vastfs -n "__fish_vastfs_using_subcommand compact" -l sha1-only -d 'Order content by SHA-1 alone, to measure what MinHash adds'
complete -c vastfs -n "__fish_vastfs_using_subcommand compact" -l pause -d 'Compact nothing, and keep every other process from compacting while COMMAND runs, as for a backup'
complete -c vastfs -n "__fish_vastfs_using_subcommand compact" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand compact" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand fsck" -l data -d 'Also read every byte of every file and of its history, and verify its checksum'
complete -c vastfs -n "__fish_vastfs_using_subcommand fsck" -l repair -d 'Mend what can be mended without discarding readable data, and accept a store that was restored from a backup'
complete -c vastfs -n "__fish_vastfs_using_subcommand fsck" -l dry-run -d 'Say what --repair would do, and change nothing'
complete -c vastfs -n "__fish_vastfs_using_subcommand fsck" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand fsck" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c vastfs -n "__fish_vastfs_using_subcommand status" -l count -d 'Count the files and directories however long that takes; without this, they are left out after a second'
complete -c vastfs -n "__fish_vastfs_using_subcommand status" -l json -d 'Report as JSON'
complete -c vastfs -n "__fish_vastfs_using_subcommand status" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand manuals" -s h -l help -d 'Print help'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "mount" -d 'Mount a volume'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "serve" -d 'Serve a volume over S3 and public HTTP'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "scan" -d 'Print the names in a directory, super-large or not'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "export" -d 'Write a subtree as a tar stream'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "import" -d 'Read a tar stream or a local tree into the volume'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "convert" -d 'Make a directory super-large, or listable'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "rm" -d 'Delete a subtree'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "usage" -d 'Show the bytes and entries in a folder'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "quota" -d 'Show or set a folder\'s quota'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "snapshot" -d 'Create, list and delete snapshots'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "history" -d 'List the versions of a path'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "restore" -d 'Bring back a file or a folder from the past'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "purge" -d 'Erase a path from the present, from history and from every snapshot'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "compact" -d 'Merge packs, and give back the space of deleted files'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "fsck" -d 'Check a volume, and mend it'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "status" -d 'Show the layout, the live processes and the space of a volume'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "manuals" -d 'Write the man pages and shell completions'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and not __fish_seen_subcommand_from mount serve scan export import convert rm usage quota snapshot history restore purge compact fsck status manuals help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and __fish_seen_subcommand_from snapshot" -f -a "create" -d 'Keep the volume as it is now, under a name'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and __fish_seen_subcommand_from snapshot" -f -a "list" -d 'Print the time and the name of each snapshot, oldest first'
complete -c vastfs -n "__fish_vastfs_using_subcommand help; and __fish_seen_subcommand_from snapshot" -f -a "delete" -d 'Delete a snapshot'
