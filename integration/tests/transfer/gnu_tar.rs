//! GNU tar reads what `export` writes, and `import` reads what GNU tar writes.

use super::{MAKE_TREE, assert_same_tree, shell};
use crate::volume::{StoreKind, TestVolume};

const EVERYTHING: &str = "--numeric-owner --acls --xattrs --xattrs-include=*";

fn volume_beside_tree() -> TestVolume {
    let volume = TestVolume::new(StoreKind::Sqlite);
    shell(volume.folder.path(), MAKE_TREE, &[]);
    volume
}

#[test]
fn a_local_tree_comes_back_through_export_and_gnu_tar() {
    let volume = volume_beside_tree();
    volume.run("import", &["/big/user", "tree"]);
    volume.run("export", &["/big/user", "out.tar"]);
    let script = "mkdir out && tar -C out -xpf out.tar --warning=no-timestamp $1 2>&1 && stat -c %a out.tar";
    assert_eq!(shell(volume.folder.path(), script, &[EVERYTHING]), "600\n");
    assert_same_tree(&volume, "out");
}

#[test]
fn pax_archives_in_each_sparse_format_show_on_a_mount_as_their_tree() {
    let volume = volume_beside_tree();
    let mount = volume.mount(&[]);
    // The last has its ACLs only as text, with names.
    let text_acls = "--acls --xattrs --xattrs-exclude=system.*";
    for (version, options) in [("0.0", EVERYTHING), ("0.1", EVERYTHING), ("1.0", text_acls)] {
        let script = r#"tar -C tree -cS --format=pax --sparse-version=$1 $2 . | "$vastfs" import volume.toml /$1"#;
        shell(volume.folder.path(), script, &[version, options]);
        assert_same_tree(&volume, mount.path(version).to_str().unwrap());
    }
}

#[test]
fn older_formats_come_back_as_gnu_tar_itself_extracts_them() {
    let volume = volume_beside_tree();
    let script = r#"
        mkdir -p short/{a,"$(printf 'd%.0s' {1..90})"} && seq 999 >short/a/f
        ln -f short/a/f short/g && ln -sf a/f short/s
        [[ $1 != ustar ]] || echo prefixed >"$(echo short/d*)/$(printf 'f%.0s' {1..90})"
        tar -C $2 -cf $1.tar --format=$1 $3 . && mkdir $1 $1.out && tar -C $1 -xpf $1.tar 2>/dev/null
        "$vastfs" import volume.toml /$1 $1.tar >/dev/null && "$vastfs" export volume.toml /$1 | tar -C $1.out -xp 2>/dev/null
        list() { (cd $1 && find . -printf '%p %y %m %U %G %T@ %l %n\n' -type f -exec md5sum {} + | sort); }
        diff -a <(list $1) <(list $1.out) && list $1 | wc -l"#;
    for arguments in
        [["v7", "short", ""], ["ustar", "short", ""], ["gnu", "tree", "-S -V label"], ["oldgnu", "tree", "-G"]]
    {
        assert!(shell(volume.folder.path(), script, &arguments).trim().parse::<u32>().unwrap() > 6);
    }
}

#[test]
fn a_single_file_is_exported_under_its_own_name() {
    let volume = volume_beside_tree();
    volume.run("import", &["/", "tree"]);
    let script = r#""$vastfs" export volume.toml /shared/thrice - | tar -xv && cmp thrice tree/numbers"#;
    assert_eq!(shell(volume.folder.path(), script, &[]), "thrice\n");
    assert!(volume.refusal("export", &["/absent", "absent.tar"]).contains("/absent: no such file"));
    assert_eq!(shell(volume.folder.path(), "ls | grep -c 'absent\\|partial' || true", &[]), "0\n");
}

#[test]
fn a_closed_pipe_ends_an_export_quietly_and_a_terminal_is_refused() {
    let volume = volume_beside_tree();
    volume.run("import", &["/", "tree"]);
    assert_eq!(shell(volume.folder.path(), r#"{ "$vastfs" export volume.toml / | head -c3; } 2>&1"#, &[]), "Pax");
    for command in ["export", "import"] {
        let said = shell(volume.folder.path(), r#"! script -qec "$vastfs $1 volume.toml /" /dev/null"#, &[command]);
        assert!(said.contains("is a terminal"), "{said}");
    }
}

#[test]
fn a_volume_is_made_by_an_import_but_not_by_a_dry_run_or_inside_the_tree() {
    let volume = volume_beside_tree();
    let script = r#"exec 2>&1; "$vastfs" import new / tree --dry-run; ! "$vastfs" import tree/new / tree
        [[ ! -e new && ! -e tree/new ]]; "$vastfs" import new / tree"#;
    let said = shell(volume.folder.path(), script, &[]);
    for part in ["would import 26 entries", "keep the two apart", "made a new volume", "imported 26 entries"] {
        assert!(said.contains(part), "{said}");
    }
}
