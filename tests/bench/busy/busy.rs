//! Sorts and formats in two threads until its input ends.
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

fn work(seed: u64, shared: &Mutex<BTreeMap<String, u64>>) {
    loop {
        let mut words: Vec<String> = (0..500u64).map(|i| format!("{:x}", i * seed * 2654435761 % 1009)).collect();
        words.sort_by_key(|word| word.chars().rev().collect::<String>());
        for word in words {
            *shared.lock().unwrap().entry(word).or_default() += 1;
        }
    }
}

fn main() {
    let shared = Arc::new(Mutex::new(BTreeMap::new()));
    for seed in 1..3 {
        let shared = shared.clone();
        std::thread::spawn(move || work(seed, &shared));
    }
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
