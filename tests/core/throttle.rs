use std::io::{self, Read, Write};

use rateweir::*;

use crate::support::*;

/// Jumps to each alarm, so that blocking calls take no real time.
#[derive(Clone, Default)]
struct Skipping(ManualClock);

impl Clock for Skipping {
    fn now_nanos(&self) -> u64 {
        self.0.now_nanos()
    }

    fn wake_at(&self, nanos: u64, waker: &std::task::Waker) -> bool {
        self.0.set(std::time::Duration::from_nanos(nanos));
        self.0.wake_at(nanos, waker)
    }
}

fn data(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Takes at most seven bytes a call, and fails every third call.
#[derive(Default)]
struct Awkward(Vec<u8>, usize);

impl Write for Awkward {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.1 += 1;
        if self.1.is_multiple_of(3) {
            Err(io::ErrorKind::Interrupted.into())
        } else {
            self.0.write(&buffer[..buffer.len().min(7)])
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn buffers_larger_than_the_burst_flow_at_the_rate() {
    for algorithm in ALL {
        let clock = Skipping::default();
        let limiter = direct(algorithm, quota("3000/s"), clock.clone());
        let mut output = Throttled::new(Vec::new(), &limiter);
        output.write_all(&data(60_000)).unwrap();
        let mut copy = Vec::new();
        Throttled::new(&output.get_ref()[..], &limiter).read_to_end(&mut copy).unwrap();
        assert_eq!(copy, data(60_000));
        let seconds = clock.now_nanos() / 1_000_000_000;
        assert!((39..=42).contains(&seconds), "{algorithm:?} took {seconds} s");
    }
}

#[test]
fn what_is_banked_goes_at_once_and_the_rest_in_even_pieces() {
    for (algorithm, first) in [(Algorithm::TokenBucket, 2048), (LEAKY, 30), (WARM_UP, 30)] {
        let mut output = Throttled::new(
            io::sink(),
            direct(algorithm, quota("3000/s burst 2048"), Skipping::default()),
        );
        assert_eq!([(); 3].map(|()| output.write(&[0; 65_536]).unwrap()), [first, 30, 30]);
    }
}

#[test]
fn only_bytes_that_move_are_charged() {
    each(&COUNTING, quota("1000/s"), |limiter, _| {
        let mut output = Throttled::new(Awkward::default(), &limiter);
        output.write_all(&data(300)).unwrap();
        assert_eq!((output.write(&[]).ok().unwrap_or(0), &output.get_mut().0), (0, &data(300)));
        assert_eq!(
            io::copy(&mut Throttled::new(&data(200)[..], &limiter), &mut io::sink()).unwrap(),
            200
        );
        assert_eq!(limiter.available(), 500);
    });
}

#[test]
fn a_quota_of_nothing_is_an_error_that_loses_nothing() {
    each(&ALL, quota("0/s"), |limiter, _| {
        let (mut input, mut items) =
            (Throttled::new(&b"ab"[..], &limiter), ThrottledIter::new([1, 2], &limiter));
        let error = input.read(&mut [0; 2]).unwrap_err();
        assert_eq!(error.downcast::<Denied>().unwrap().reason(), Reason::NeverFits);
        assert!(
            Throttled::new(io::sink(), &limiter).write(b"ab").is_err()
                && items.next().unwrap().is_err()
        );
        limiter.set_quota(Quota::UNLIMITED);
        assert_eq!(
            (io::read_to_string(input).unwrap(), items.collect()),
            ("ab".into(), Ok(vec![1, 2]))
        );
    });
}

#[test]
fn a_reader_that_may_not_wait_gets_one_piece_and_then_an_error() {
    let (clock, source) = (ManualClock::new(), data(500));
    let bucket =
        TokenBucket::with_clock(quota("1000/s"), clock.clone()).starting_at(0).max_waiters(0);
    let (mut input, mut copy) = (Throttled::new(&source[..], &bucket), Vec::new());
    for _ in 0..3 {
        let error = input.read_to_end(&mut copy).unwrap_err();
        assert_eq!(
            (error.downcast::<Denied>().unwrap().reason(), copy.len()),
            (Reason::QueueFull, 10)
        );
    }
    clock.advance(secs(1));
    input.read_to_end(&mut copy).unwrap();
    assert_eq!((copy, bucket.available()), (source.clone(), 500));
}

#[test]
fn an_iterator_waits_only_for_items_that_exist() {
    let clock = Skipping::default();
    assert_eq!(
        ThrottledIter::new(0..5, TokenBucket::with_clock(quota("1/s"), clock.clone())).count(),
        5
    );
    assert_eq!(clock.now_nanos(), 4_000_000_000);
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use futures_util::{StreamExt, stream};
    use rateweir::*;
    use tokio::{
        io::{self, AsyncReadExt, AsyncWriteExt},
        time::{Instant, sleep, timeout},
    };

    use super::data;
    use crate::support::*;

    fn empty_bucket(text: &str) -> Limiter {
        std::sync::Arc::new(TokenBucket::with_clock(quota(text), TokioClock::new()).starting_at(0))
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_and_a_writer_share_a_limit_through_a_narrow_pipe() {
        let (limiter, start, (near, far)) =
            (empty_bucket("3000/s"), Instant::now(), io::duplex(17));
        let (mut output, mut input) =
            (Throttled::new(near, limiter.clone()), Throttled::new(far, limiter));
        tokio::spawn(
            async move { output.write_all(&data(15_000)).await.and(output.shutdown().await) },
        );
        let mut copy = Vec::new();
        input.read_to_end(&mut copy).await.unwrap();
        assert_eq!(copy, data(15_000));
        assert!((ms(10_000)..ms(10_100)).contains(&start.elapsed()), "{:?}", start.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_read_loses_nothing_and_blocks_nobody() {
        let (limiter, source) = (empty_bucket("100/s"), data(50));
        let (mut input, mut copy, mut buffer) =
            (Throttled::new(&source[..], limiter.clone()), Vec::<u8>::new(), [0; 8]);
        assert!(timeout(ms(1), input.read(&mut buffer)).await.is_err());
        timeout(secs(2), limiter.acquire(100)).await.unwrap().unwrap();
        while copy.len() < 50 {
            if let Ok(read) = timeout(ms(3), input.read(&mut buffer)).await {
                copy.extend(&buffer[..read.unwrap()]);
            }
        }
        assert_eq!(copy, source);
    }

    #[tokio::test(start_paused = true)]
    async fn a_dropped_wrapper_returns_its_tokens() {
        for linger in [1, 15] {
            let limiter = empty_bucket("1000/s");
            let mut output = Throttled::new(io::sink(), limiter.clone());
            assert!(timeout(ms(2), output.write(&[0; 100])).await.is_err());
            sleep(ms(linger)).await;
            drop(output);
            sleep(ms(20)).await;
            assert_eq!(limiter.available(), 22 + linger);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_quota_that_shrinks_mid_wait_only_makes_pieces_smaller() {
        let limiter = empty_bucket("100_000/s");
        let mut output = Throttled::new(Vec::new(), limiter.clone());
        let shrink = async {
            sleep(ms(1)).await;
            limiter.set_quota(quota("100/s"));
        };
        let (written, ()) = tokio::join!(async { output.write_all(&data(2_000)).await }, shrink);
        assert_eq!((written.ok(), output.into_inner()), (Some(()), data(2_000)));
    }

    #[tokio::test(start_paused = true)]
    async fn tokens_granted_to_an_idle_wrapper_do_not_keep() {
        let limiter = direct(Algorithm::SlidingLog, quota("1/s"), TokioClock::new());
        let mut outputs = [(); 5].map(|()| Throttled::new(io::sink(), limiter.clone()));
        let mut written = async || {
            let writes = outputs.iter_mut().map(|output| timeout(ms(1), output.write(b"x")));
            futures_util::future::join_all(writes).await.into_iter().flatten().count()
        };
        assert_eq!(written().await, 1);
        sleep(secs(60)).await;
        assert_eq!(written().await, 1);
        sleep(ms(1100)).await;
        limiter.pause(secs(60));
        assert_eq!(written().await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_keeps_its_item_when_cancelled() {
        let (start, mut items) =
            (Instant::now(), ThrottledStream::new(stream::iter(0..3), empty_bucket("1/s")));
        assert!(timeout(ms(500), items.next()).await.is_err());
        assert_eq!(
            (items.collect::<Vec<_>>().await, start.elapsed()),
            (vec![Ok(0), Ok(1), Ok(2)], secs(3))
        );
    }
}
