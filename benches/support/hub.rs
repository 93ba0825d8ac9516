//! Takes the place of the examples' `hub.rs`, so that their models can be built from sizes alone, with no download.

use furnace::io::LoadOptions;
use furnace::{Error, ErrorKind, Result, Tree};

/// The numbers of a model's configuration.
#[derive(Clone, Copy)]
pub struct Source(pub &'static [(&'static str, f64)]);

impl Source {
    pub fn config(&self) -> Result<Source> {
        Ok(*self)
    }

    pub fn number(&self, key: &str) -> Result<f64> {
        let found = self.0.iter().find(|(name, _)| *name == key);
        found.map(|&(_, number)| number).ok_or_else(|| Error::new(ErrorKind::Value, key, "is not configured"))
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        Ok(self.number(key)? as usize)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.size(key).or(Ok(default))
    }

    pub fn flag(&self, _key: &str, default: bool) -> Result<bool> {
        Ok(default)
    }

    pub fn expect(&self, _key: &str, _expected: &str) -> Result<()> {
        Ok(())
    }

    pub fn expect_default<T>(&self, _key: &str, _default: T) -> Result<()> {
        Ok(())
    }

    /// Gives each matrix a buffer of its own: a model's layers start as clones, which would share the caches.
    pub fn load(&self, model: &mut impl Tree, _: LoadOptions) -> Result<()> {
        *model =
            model.map_tensors(|weight| if weight.ndim() > 1 { weight.randn_like() * 0.02 } else { weight.clone() });
        Ok(())
    }
}
