//! Tests of layering, on files given as text.

use std::collections::BTreeSet;

use super::{Config, document, known_failures, layer, rules};
use crate::declare::RawOption;
use crate::options::named;

fn config(text: &str) -> Config {
    let config = Config::read(&document::parse(text).unwrap()).unwrap();
    Config { path: Some("chipherd.toml".into()), ..config }
}

#[test]
fn flags_replace_extend_or_rule_out_the_files_options() {
    // The file's key, one flag, the merged values of that key, and whether it is overruled.
    let cases = [
        ("timeout = 5", "timeout=9", "9", true),
        ("timeout = 5", "timeout=5", "5", false),
        ("send = ['a', 'b']", "send=c", "c", true),
        ("secrets = ['A']", "secrets=B", "A B", false),
        ("pytest-args = '-x -v'", "pytest-args=-q", "-x -v -q", false),
        ("env = { A = 1, B = 2 }", "env=A=3", "B=2 A=3", true),
        ("env = { A = 1 }", "env=B=2", "A=1 B=2", false),
        ("accelerator = 'tpu'", "simulate=2", "", true),
        ("paths = '-odd'", "retries=1", "./-odd", false),
    ];
    for (line, flag, expected, is_overruled) in cases {
        let (name, value) = flag.split_once('=').unwrap();
        let flags = [RawOption::from_flag(named(name).unwrap(), [value])].into_iter().collect();
        let variant = &config(&format!("[run]\n{line}")).variants(&flags).unwrap().chosen[0];
        let key = named(line.split(' ').next().unwrap()).unwrap();
        assert_eq!(variant.merged.texts(key).join(" "), expected, "{line}");
        assert_eq!(variant.overruled.contains(&key), is_overruled, "{line}");
    }
}

#[test]
fn another_profile_is_faulted_only_for_what_no_run_of_it_could_accept() {
    let cases = [
        ("timeout = 'soon'", Some(":2: invalid value 'soon'")),
        ("fail-on-flaky = 'yes'", Some(":2: `fail-on-flaky` is true or false")),
        ("matrix = { n = [1, 'x'] }\nretries = '{n}'", Some(":3: invalid value 'x'")),
        ("include = [{ accelerator = 'tup' }]", Some(":2: invalid value 'tup'")),
        ("include = [{ imgae = 'x' }]", Some(":2: unknown key `imgae`")),
        ("image = '${{ matrix.a }}'", Some("GitHub's way")),
        ("timeout = '{from_set}'", None),
        ("timeout = '${LIMIT}'", None),
        ("share-busy-gpus = '${SHARED:-false}'", None),
        ("workers = 2", None),
    ];
    for (text, expected) in cases {
        let config = config(&format!("[profile.other]\n{text}"));
        let found = config.mistakes_in_other_profiles(None);
        let found = Vec::from_iter(found.iter().map(|(_, error)| error.to_string()));
        assert_eq!(found.len(), usize::from(expected.is_some()), "{text}: {found:?}");
        assert!(found.iter().zip(expected).all(|(error, part)| error.contains(part)), "{found:?}");
        assert!(config.mistakes_in_other_profiles(Some("other")).is_empty());
    }
}

fn refusal(text: &str) -> String {
    let problem = Config::read(&document::parse(text).unwrap()).err().expect("a refusal");
    problem.in_file(Some("f".as_ref())).to_string()
}

#[test]
fn a_profile_lies_over_all_that_it_extends() {
    let config = config(
        "[run]\nenv = { A = 0, R = 0 }
         [profile.c]\nextends = 'b'\nenv = { C = 3 }
         [profile.b]\nextends = 'a'\nenv = { A = 2 }
         [profile.a]\nenv = { A = 1, C = 1 }\nmatrix = { x = [1, 2] }\ntimeout = '{x}'",
    );
    let flags = [RawOption::from_flag(named("profile").unwrap(), ["c"])].into_iter().collect();
    let variants = config.variants(&flags).unwrap().chosen;
    assert_eq!(variants.len(), 2);
    assert_eq!(variants[1].merged.texts(named("env").unwrap()), ["R=0", "A=2", "C=3"]);
}

#[test]
fn a_bad_extends_or_known_failure_is_refused_with_its_line() {
    let chain = (0..40).map(|n| format!("profile.p{n}.extends = 'p{}'\n", n + 1));
    let entry = "[[known-failure]]\ntests = 'a'\nreason = 'why'";
    for (text, expected) in [
        ("[profile.a]\nextends = 'a'".to_owned(), "f:2: profiles extend each other in a circle"),
        ("profile.a.extends = 'b'\nprofile.b.extends = 'a'".into(), "a extends b extends a"),
        ("[profile.a]\nextends = 'z'".into(), "f:2: unknown profile `z`"),
        ("[run]\nextends = 'a'".into(), "f:2: only a profile"),
        (chain.collect::<String>() + "[profile.p40]", "more than 32"),
        (entry.into(), "f:1: a known failure needs `until`"),
        (format!("{entry}\nuntil = 'soon'"), "f:4: `until` is a date"),
        (format!("{entry}\nuntill = 2027-02-01"), "f:4: unknown key `untill`"),
    ] {
        assert!(refusal(&text).contains(expected), "{}", refusal(&text));
    }
}

#[test]
fn a_known_failure_is_for_its_cells_and_until_its_date() {
    let entry = |rest| format!("[[known-failure]]\ntests = 'a'\nreason = 'why'\n{rest}\n");
    let config = config(
        &[
            entry("until = 2020-01-01"),
            entry("until = 2999-01-01\nonly = { x = [2, 3] }"),
            entry("until = 2999-01-01\nonly = { y = 1 }"),
            "[run]\nmatrix = { x = [1, 2] }\ntimeout = '{x}'".into(),
        ]
        .concat(),
    );
    let variants = config.variants(&Default::default()).unwrap().chosen.into_iter();
    let expired =
        variants.map(|own| Vec::from_iter(own.known_failures.iter().map(|entry| entry.is_expired)));
    assert_eq!(Vec::from_iter(expired), [vec![true], vec![true, false]]);
    let [unused] = &config.known_failures_without_variant()[..] else { panic!("not one") };
    assert!(unused.to_string().starts_with("chipherd.toml:10: "));
}

#[test]
fn the_manual_lists_every_key_and_no_other() {
    let (_, table) =
        include_str!("../../../docs/configuration.md").split_once("\n## Keys").unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `"));
    let listed = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let keys = layer::key_names()
        .chain(rules::MARKER_KEYS)
        .chain(rules::RULE_KEYS)
        .chain(known_failures::KEYS);
    assert_eq!(BTreeSet::from_iter(listed), keys.collect());
}
